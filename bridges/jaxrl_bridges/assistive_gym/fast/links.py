"""Which links of a body can move, read from its tree of joints."""

from jaxrl_bridges.assistive_gym.urdf import pybullet


def _joints(body: int, client: int) -> list[tuple[int, int, bool]]:
    """Each link, its parent, and whether the joint between them is fixed. Parents come first."""
    count = pybullet.getNumJoints(body, client)
    infos = (pybullet.getJointInfo(body, link, client) for link in range(count))
    return [(info[0], info[16], info[2] == pybullet.JOINT_FIXED) for info in infos]


def movable(body: int, massive: set[int], client: int) -> set[int]:
    """The links that can move, given those that have mass; -1 is the base.

    Bullet never turns a joint that has no mass beyond it. Upstream poses people that way.
    """
    joints = _joints(body, client)
    loaded = set(massive)
    for link, parent, _ in reversed(joints):
        if link in loaded:
            loaded.add(parent)
    moving = massive & {-1}
    for link, parent, fixed in joints:
        if parent in moving or (link in loaded and not fixed):
            moving.add(link)
    return moving


def limbs(body: int, client: int) -> list[set[int]]:
    """The sets of links that hang from the base, each by one joint that is not fixed."""
    roots: dict[int, int] = {}
    for link, parent, fixed in _joints(body, client):
        if parent in roots or not fixed:
            roots[link] = roots.get(parent, link)
    return [{link for link in roots if roots[link] == root} for root in sorted({*roots.values()})]


def solid(body: int, client: int) -> set[int]:
    """The links that have a collision shape."""
    links = range(-1, pybullet.getNumJoints(body, client))
    return {link for link in links if pybullet.getCollisionShapeData(body, link, client)}
