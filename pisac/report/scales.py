"""Puts the returns of different tasks on one scale, so that they can be averaged."""

import re
from collections.abc import Sequence

import numpy as np

from pisac.config import tasks
from pisac.report.curve import Curve

_SUITE_SCALE = (0.0, 1000.0)
# The returns of random play and of a human, from atari_data.py in github.com/google-deepmind/dqn_zoo.
ATARI_SCALES = {
    "alien": (227.8, 7127.7),
    "amidar": (5.8, 1719.5),
    "assault": (222.4, 742.0),
    "asterix": (210.0, 8503.3),
    "asteroids": (719.1, 47388.7),
    "atlantis": (12850.0, 29028.1),
    "bankheist": (14.2, 753.1),
    "battlezone": (2360.0, 37187.5),
    "beamrider": (363.9, 16926.5),
    "berzerk": (123.7, 2630.4),
    "bowling": (23.1, 160.7),
    "boxing": (0.1, 12.1),
    "breakout": (1.7, 30.5),
    "centipede": (2090.9, 12017.0),
    "choppercommand": (811.0, 7387.8),
    "crazyclimber": (10780.5, 35829.4),
    "defender": (2874.5, 18688.9),
    "demonattack": (152.1, 1971.0),
    "doubledunk": (-18.6, -16.4),
    "enduro": (0.0, 860.5),
    "fishingderby": (-91.7, -38.7),
    "freeway": (0.0, 29.6),
    "frostbite": (65.2, 4334.7),
    "gopher": (257.6, 2412.5),
    "gravitar": (173.0, 3351.4),
    "hero": (1027.0, 30826.4),
    "icehockey": (-11.2, 0.9),
    "jamesbond": (29.0, 302.8),
    "kangaroo": (52.0, 3035.0),
    "krull": (1598.0, 2665.5),
    "kungfumaster": (258.5, 22736.3),
    "montezumarevenge": (0.0, 4753.3),
    "mspacman": (307.3, 6951.6),
    "namethisgame": (2292.3, 8049.0),
    "phoenix": (761.4, 7242.6),
    "pitfall": (-229.4, 6463.7),
    "pong": (-20.7, 14.6),
    "privateeye": (24.9, 69571.3),
    "qbert": (163.9, 13455.0),
    "riverraid": (1338.5, 17118.0),
    "roadrunner": (11.5, 7845.0),
    "robotank": (2.2, 11.9),
    "seaquest": (68.4, 42054.7),
    "skiing": (-17098.1, -4336.9),
    "solaris": (1236.3, 12326.7),
    "spaceinvaders": (148.0, 1668.7),
    "stargunner": (664.0, 10250.0),
    "surround": (-10.0, 6.5),
    "tennis": (-23.8, -8.3),
    "timepilot": (3568.0, 5229.2),
    "tutankham": (11.4, 167.6),
    "upndown": (533.4, 11693.2),
    "venture": (0.0, 1187.5),
    "videopinball": (16256.9, 17667.9),
    "wizardofwor": (563.5, 4756.5),
    "yarsrevenge": (3092.9, 54576.9),
    "zaxxon": (32.5, 9173.3),
}


def atari_game(task: str) -> str | None:
    """The game behind `gym:ALE/MsPacman-v5`, `gym:MsPacmanNoFrameskip-v4` or `atari_ms_pacman`: `mspacman`."""
    letters = re.sub(r"[^a-z0-9/]", "", task.lower().rpartition(":")[2])
    game = re.sub(r"^(ale/|atari(100k)?)|(noframeskip|deterministic)?(v\d+)?$", "", letters)
    return game if game in ATARI_SCALES or letters.startswith("ale/") else None


def for_tasks(names: Sequence[str], curves: Sequence[Curve]) -> tuple[dict[str, tuple[float, float]], str]:
    """The returns that count as 0 and as 1 on each task, and a sentence that says what those are.

    Tasks that share a scale already, as a single one or the Control Suite's do, stay as they are and get no sentence.
    """
    if len(names) == 1 or set(names) <= set(tasks.SUITE_TASKS):
        return dict.fromkeys(names, (0.0, 1.0)), ""
    ends, rules = {}, []
    for task in names:
        game = atari_game(task)
        if task in tasks.SUITE_TASKS:
            ends[task] = _SUITE_SCALE
            rules.append("on the Control Suite, 0 and 1,000")
        elif game in ATARI_SCALES:
            ends[task] = ATARI_SCALES[game]
            rules.append("on Atari, random play and a human")
        else:
            returns = np.concatenate([curve.returns for curve in curves if curve.task == task])
            ends[task] = returns.min(), returns.max()
            rules.append(f"on {task}, its lowest and highest evaluation here, {returns.min():g} and {returns.max():g}")
    return ends, f"Returns are normalised. 0 and 1 are: {'; '.join(dict.fromkeys(rules))}."
