"""How much do sensor noise and a late motor cost, and does training with them help?"""

import jaxrl_assist as ja
from jaxrl_assist import wrappers

config, options, steps = ja.preset("ppo", "gymnax/Pendulum-v1")
clean = ja.make("gymnax/Pendulum-v1", **options)
conditions = {
    "clean": clean,
    "noisy": wrappers.ObservationNoise(clean, std=0.3),
    "noisy and late": wrappers.ActionDelay(wrappers.ObservationNoise(clean, std=0.3), steps=2),
}

returns = {}
for trained_in in ("clean", "noisy and late"):
    agent = ja.ppo(conditions[trained_in], config)
    policy = ja.train(agent, 3 * steps, progress=False).policy()
    for scored_in, env in conditions.items():
        scores = ja.evaluate(policy, env, episodes=200)
        returns[trained_in, scored_in] = scores.mean_return
        interval = f"{scores.mean_return:.0f} ± {scores.standard_error:.0f}"
        print(f"trained {trained_in}, scored {scored_in}: {interval}")

assert returns["clean", "clean"] > returns["clean", "noisy and late"]
