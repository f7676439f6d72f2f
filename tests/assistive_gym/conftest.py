import pytest

from jaxrl_bridges.assistive_gym import find_checkout


@pytest.fixture
def checkout():
    try:
        return find_checkout()
    except FileNotFoundError:
        pytest.skip("needs an Assistive Gym checkout: set ASSISTIVE_GYM_PATH")


@pytest.fixture
def start():
    """Starts an engine of a given class with upstream's time step, and closes it afterwards."""
    engines = []

    def start(kind):
        engine = kind()
        engines.append(engine)
        engine.restart()
        engine.setTimeStep(0.02, physicsClientId=engine.client)
        return engine

    yield start
    for engine in engines:
        engine.close()
