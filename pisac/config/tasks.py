"""Task names. The table lets a mistyped one be refused without loading the simulator; a test holds it to the suite."""

import re

from pisac.errors import InputError, suggest

_SUITE = {
    "acrobot": "swingup swingup_sparse",
    "ball_in_cup": "catch",
    "cartpole": "balance balance_sparse swingup swingup_sparse two_poles three_poles",
    "cheetah": "run",
    "dog": "stand walk trot run fetch",
    "finger": "spin turn_easy turn_hard",
    "fish": "upright swim",
    "hopper": "stand hop",
    "humanoid": "stand walk run run_pure_state",
    "humanoid_CMU": "stand walk run",
    "lqr": "lqr_2_1 lqr_6_2",
    "manipulator": "bring_ball bring_peg insert_ball insert_peg",
    "pendulum": "swingup",
    "point_mass": "easy hard",
    "quadruped": "walk run escape fetch",
    "reacher": "easy hard",
    "stacker": "stack_2 stack_4",
    "swimmer": "swimmer6 swimmer15",
    "walker": "stand walk run",
}
SUITE_TASKS = [f"{domain}-{task}" for domain, tasks in _SUITE.items() for task in tasks.split()]

# The families of tasks that are named FAMILY:NAME, and that play through Gymnasium's interface.
FAMILIES = ("gym", "pettingzoo", "hanabi", "recsim")
# Those of them that draw no pictures.
TASKS_FROM_STATE = ("hanabi:small", "hanabi:full", "recsim:interest_evolution")
# By package of tasks, what `scripts/setup` installs it with.
EXTRAS = {
    "popgym": "memory",
    "minigrid": "memory",
    "pettingzoo": "teams",
    "mpe2": "teams",
    "bullet_safety_gym": "safety",
    "gymnasium_robotics": "mazes",
}

# The domains whose frames last 10 ms, and those to which the paper gives 4.
_REPEAT_4 = ("acrobot", "ball_in_cup", "cartpole", "cheetah", "manipulator", "reacher", "stacker")


def action_repeat(domain: str) -> int:
    """The action repeat of a Control Suite task that has no file of its own."""
    return 4 if domain in _REPEAT_4 else 2


def respell(task: str) -> str:
    """Converts `cartpole_swingup`, `cup_catch` or `dmc_cup_catch` to pisac's spelling. Other names stay."""
    words = re.sub(r"^(dmc|dm_control)_", "", re.sub(r"[-\s/]+", "_", task.strip().lower()))
    words = re.sub("^pointmass_", "point_mass_", re.sub("^cup_", "ball_in_cup_", words))
    return next((known for known in SUITE_TASKS if known.lower().replace("-", "_") == words), task)


def split_task(task: str) -> tuple[str, str]:
    """Splits `domain-task` or `family:name` into (domain_name, task_name)."""
    task = task.strip()
    family, colon, name = task.partition(":")
    if colon and family.lower() in FAMILIES:
        if family.lower() not in ("hanabi", "recsim"):
            return family.lower(), name
        if task.lower() not in TASKS_FROM_STATE:
            raise unknown_task(task)
        return family.lower(), name.lower()
    domain, _, name = respell(task).partition("-")
    if not domain or not name:
        raise unknown_task(task)
    return domain, name


def join_task(domain_name: str, task_name: str) -> str:
    return f"{domain_name}:{task_name}" if domain_name in FAMILIES else f"{domain_name}-{task_name}"


def unknown_task(task: str) -> InputError:
    hint = f"{suggest(task, [*SUITE_TASKS, *TASKS_FROM_STATE])} `pisac list` shows them all."
    if re.search(r"-v\d+$", task):
        hint += f" For the Gymnasium task, write 'gym:{task}'."
    return InputError(f"Unknown task '{task}'. {hint}")
