"""Callables as steps: what a worker runs, and when the cache key changes."""

import functools
import importlib
import os
import pickle
import subprocess
import sys
import threading

import pytest

from corpus import schema
from corpus.errors import CrawlmillError
from filters.user_steps import create_callable_step
from jobs.store.cache_keys import hash_values

DOCUMENTS = schema.build_batch(schema.DOCUMENTS, 2, origin=["a:0", "a:1"], text=["one", "two"])
NOTEBOOK = """
import dataclasses, functools

WORDS = {"one", "three", "five", "seven"}

@functools.cache
def load_words():
    return WORDS

@dataclasses.dataclass
class WordStep:
    reason: str

    def __call__(self, batch):
        texts = batch["text"].to_pylist()
        return {"reason": [self.reason if text in load_words() else None for text in texts]}

step = WordStep("odd")
"""


def execute_cell(source, file_name="<cell 1>"):
    namespace = {"__name__": "__main__"}
    exec(compile(source, file_name, "exec"), namespace)
    return namespace


def get_reasons(step):
    return pickle.loads(pickle.dumps(step)).filter_batch(DOCUMENTS).reasons.to_pylist()


def get_key(function):
    return hash_values(create_callable_step(function))


def test_a_changed_global_gives_a_new_key_and_leaves_the_earlier_step_unchanged():
    namespace = execute_cell(NOTEBOOK)
    first_step = create_callable_step(namespace["step"])
    assert get_reasons(first_step) == ["odd", None]
    namespace["WORDS"] = {"two"}
    second_step = create_callable_step(namespace["step"])
    assert hash_values(second_step) != hash_values(first_step)
    assert get_reasons(second_step) == [None, "odd"]
    assert get_reasons(first_step) == ["odd", None]


def test_the_key_changes_with_code_and_captured_values_only():
    def create_closure(reason):
        return lambda batch: {"reason": [reason] * len(batch)}

    def drop_all(batch, reason="a"):
        return {"reason": [reason] * len(batch)}

    key = get_key(execute_cell(NOTEBOOK)["step"])
    assert get_key(execute_cell(f"\n\n{NOTEBOOK}", "<cell 2>")["step"]) == key
    functions = [
        *(
            execute_cell(NOTEBOOK.replace(*edit))["step"]
            for edit in [(" in load", " not in load"), ("odd", "even")]
        ),
        *map(create_closure, "ab"),
        *(functools.partial(drop_all, reason=reason) for reason in "ab"),
    ]
    assert len({key, *map(get_key, functions)}) == len(functions) + 1


def test_the_key_is_the_same_in_every_process():
    program = (
        f"{NOTEBOOK}\nfrom filters.user_callables import *\nprint(create_callable_module(step).fingerprint)"
    )
    fingerprints = {
        subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(fingerprints) == 1


@pytest.mark.parametrize(
    "source",
    [
        "import reason_helper\ndef step(batch):\n    return {'reason': reason_helper.get_reasons()}",
        "def step(batch):\n    from reason_helper import get_reasons\n    return {'reason': get_reasons()}",
    ],
)
def test_a_local_module_is_shipped_and_keyed(tmp_path, monkeypatch, source):
    monkeypatch.syspath_prepend(tmp_path)
    helper_path = tmp_path / "reason_helper.py"
    steps = []
    for reason in ("old", "newer"):
        helper_path.write_text(f"def get_reasons():\n    return [None, {reason!r}]\n")
        importlib.invalidate_caches()
        steps.append(create_callable_step(execute_cell(source)["step"]))
        sys.modules.pop("reason_helper", None)
    helper_path.unlink()
    assert hash_values(steps[0]) != hash_values(steps[1])
    assert list(map(get_reasons, steps)) == [[None, "old"], [None, "newer"]]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (functools.partial(lambda batch, lock: {}, lock=threading.Lock()), "cannot be sent .* cannot pickle"),
        (lambda batch, limit: {}, "cannot be called with one argument"),
        (dict, "is a class"),
        (lambda batch: 1 / 0, r"(?s)ZeroDivisionError.*<lambda>, line \d+"),
    ],
)
def test_an_unusable_callable_is_reported(function, message):
    with pytest.raises(CrawlmillError, match=message):
        get_reasons(create_callable_step(function))
