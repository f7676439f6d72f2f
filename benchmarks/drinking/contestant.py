"""Our side of a case, for `rivals.compare`: `python contestant.py CASE CONTESTANT`.

It is run as a file, so that it times whichever checkout is on the path. Its lines of JSON are
those of `python -m benchmarks.algorithms`, and a rate is in calls a second.
"""

import json
import sys
from functools import partial

import jax

from benchmarks.drinking import learners, planners
from benchmarks.timing import sustained_rate

case, name = sys.argv[1:]
if name != "ours":
    from benchmarks.algorithms.untuned import PIECES, replaced

    undone = replaced(PIECES[name.split()[-1]])
if case == "many-mdps":
    mdps = planners._random_mdps(1000, planners.SMALL_STATES)
    solve = partial(jax.jit(jax.vmap(planners._solve)), mdps)
elif case == "large-mdp":
    solve = partial(planners._solve, jax.tree.map(lambda x: x[0], planners._random_mdps(1, 10**5)))
else:
    model = learners.DrinkingModel()
    config = learners.tabular_preset(model, "paper")
    config = config.replace(episodes=learners.EPISODES, threshold=0.0)
    solve = partial(
        learners.sweep, case, model.mdp(), {}, seeds=1024, config=config, progress=False
    )


def call() -> int:
    jax.device_get(solve())
    return 1


call()
print("{}", flush=True)
for seconds in sys.stdin:
    print(json.dumps({"rate": sustained_rate(call, float(seconds))}), flush=True)
