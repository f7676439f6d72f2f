"""Small scenes of our own, built through an engine as upstream's code would build them."""

import numpy as np
import pytest

p = pytest.importorskip("pybullet", reason="needs the pybullet extra")


def ball(engine, position=(0, 0, 0), mass=1.0, radius=0.05, **options):
    shape = p.createCollisionShape(p.GEOM_SPHERE, radius=radius, physicsClientId=engine.client)
    return engine.createMultiBody(
        baseMass=mass,
        baseCollisionShapeIndex=shape,
        basePosition=position,
        physicsClientId=engine.client,
        **options,
    )


def tree(engine, parents, masses, position=(0, 0, 0), **options):
    """Balls on 0.3 m rods that swing about y from a fixed base. Parents count from 1."""
    n = len(parents)
    shape = p.createCollisionShape(
        p.GEOM_SPHERE,
        radius=0.02,
        collisionFramePosition=(0.3, 0, 0),
        physicsClientId=engine.client,
    )
    return engine.createMultiBody(
        basePosition=position,
        linkMasses=masses,
        linkCollisionShapeIndices=[shape] * n,
        linkVisualShapeIndices=[-1] * n,
        linkPositions=[(0.3 * bool(parent), 0.1 * i, 0) for i, parent in enumerate(parents)],
        linkOrientations=[(0, 0, 0, 1)] * n,
        linkInertialFramePositions=[(0.3, 0, 0)] * n,
        linkInertialFrameOrientations=[(0, 0, 0, 1)] * n,
        linkParentIndices=parents,
        linkJointTypes=[p.JOINT_REVOLUTE] * n,
        linkJointAxis=[(0, 1, 0)] * n,
        physicsClientId=engine.client,
        **options,
    )


def rail(engine, position, mass):
    """A frictionless ball that slides freely up and down."""
    client = engine.client
    body = engine.createMultiBody(
        basePosition=position,
        linkMasses=[mass],
        linkCollisionShapeIndices=[
            p.createCollisionShape(p.GEOM_SPHERE, 0.02, physicsClientId=client)
        ],
        linkVisualShapeIndices=[-1],
        linkPositions=[(0, 0, 0)],
        linkOrientations=[(0, 0, 0, 1)],
        linkInertialFramePositions=[(0, 0, 0)],
        linkInertialFrameOrientations=[(0, 0, 0, 1)],
        linkParentIndices=[0],
        linkJointTypes=[p.JOINT_PRISMATIC],
        linkJointAxis=[(0, 0, 1)],
        physicsClientId=client,
    )
    p.changeDynamics(body, 0, lateralFriction=0, physicsClientId=client)
    loosen(engine, body)
    return body


def motors(engine, body, mode, **options):
    joints = range(p.getNumJoints(body, engine.client))
    options = {name: [value] * len(joints) for name, value in options.items()}
    p.setJointMotorControlArray(body, joints, mode, physicsClientId=engine.client, **options)


def loosen(engine, body):
    motors(engine, body, p.VELOCITY_CONTROL, forces=0)


def run(engine, steps):
    for _ in range(steps):
        engine.stepSimulation(physicsClientId=engine.client)


def angles(engine, body):
    joints = range(p.getNumJoints(body, engine.client))
    return np.array([state[0] for state in p.getJointStates(body, joints, engine.client)])


def position(engine, body):
    return np.array(p.getBasePositionAndOrientation(body, engine.client)[0])
