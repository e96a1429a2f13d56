"""A recipe's features as the driver knows them: how wide each is, what it is made with, and if it may run.

A `call` that only the dataset's stored recipe names is never imported. Its feature keeps what the manifest
says of it, and a run that would have to compute it is refused.
"""

import faulthandler
import hashlib
import json
import os
import pickle
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property, reduce
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from faceshard.errors import FeatureError, UnfitFeatureError
from faceshard.schemas.recipe import Recipe
from faceshard.schemas.sections.features import FeatureRecipe
from faceshard.schemas.steps import FEATURE_PREFIX, digest_of
from faceshard.store.manifest import Manifest
from faceshard.workers.features import probe
from faceshard.workers.features.code import Code, source_of
from faceshard.workers.features.extractor import Extractor, FeatureModel
from faceshard.workers.features.probe import Traits

_MOST_BYTES = 2_000_000_000  # a model is handed out as one Protocol Buffers message
_PROBE_BATCHES = 3  # about as many as it takes to examine a model
_IMPORT_SECONDS = 20  # for ONNX Runtime, on a busy machine
_EXAMINE = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as it; it._examine_file(sys.argv[1])"


class _Feature(NamedTuple):
    model: FeatureModel
    traits: Traits
    digest: str  # of its weights or its code


class JobFeatures:
    """The features that are computed from crops. `head` is the version that the dataset has, if any.

    With `stall_seconds`, which is the most that a batch may take, code is tried in a process of its own, so
    that the driver holds none of a GPU's memory. Otherwise the models are loaded here, and kept for `load`.
    """

    def __init__(
        self, recipe: Recipe, head: Manifest | None = None, stall_seconds: float | None = None
    ) -> None:
        self._recipe, self._head, self._stall_seconds = recipe, head, stall_seconds
        self._expected: Collection[str] = recipe.crop_features

    @property
    def widths(self) -> dict[str, int]:
        return {name: each.traits.width for name, each in self._features.items()}

    @property
    def digests(self) -> dict[str, str]:
        return {FEATURE_PREFIX + name: each.digest for name, each in self._features.items()}

    @property
    def traits(self) -> dict[str, dict[str, Any]]:
        """What the manifest keeps of each feature."""
        return {name: asdict(each.traits) for name, each in self._features.items()}

    @property
    def available(self) -> list[str]:
        """The features whose models this run may use."""
        return [name for name, each in self._features.items() if not each.model.refusal]

    def models(self) -> dict[str, FeatureModel]:
        """Return what the actors get. Unless `expect` has named fewer, every feature must have its model."""
        self.expect(self._expected)
        return {
            name: replace(each.model, is_expected=name in self._expected)
            for name, each in self._features.items()
        }

    def expect(self, names: Collection[str]) -> None:
        """Say which features the run will compute, and refuse it if one of them has no model."""
        self._expected = names
        refusals = [each.model.refusal for name, each in self._features.items() if name in names]
        if any(refusals):
            raise UnfitFeatureError("\n".join(filter(None, refusals)))

    def unlike_stored(self) -> Iterator[str]:
        """Yield the features whose models are not those that the dataset's columns were made with.

        Code counts only by its answers here, and they may come from another device than the dataset's did.
        """
        for name, (model, traits, digest) in self._features.items():
            if stored := self._stored(name):
                any_gpu = traits.beside_gpu or stored.traits.beside_gpu
                limit = probe.OTHER_DEVICE if any_gpu else probe.SAME_RUN
                answers_alike = probe.agree(traits.answers, stored.traits.answers, limit)
                if not (answers_alike if model.code else digest == stored.digest):
                    yield name

    @cached_property
    def _features(self) -> dict[str, _Feature]:
        size = self._recipe.faces.size
        models = [FeatureModel(name, each, size) for name, each in self._recipe.crop_features.items()]
        return {each.name: self._code(each) if each.recipe.call else self._file(each) for each in models}

    def _stored(self, name: str) -> _Feature | None:
        """Return the feature as the dataset has it."""
        if not (head := self._head) or name not in head.features:
            return None
        fields = {key: value for key, value in head.features[name].items() if key in Traits.__annotations__}
        recipe = FeatureRecipe.model_validate(head.recipe["features"][name])
        model = FeatureModel(name, recipe, head.recipe["faces"]["size"])
        return _Feature(model, Traits(**fields), head.built_by[FEATURE_PREFIX + name])

    def _without_model(self, model: FeatureModel, refusal: str) -> _Feature:
        if not (stored := self._stored(model.name)):
            raise UnfitFeatureError(refusal)
        return stored._replace(model=replace(model, traits=stored.traits, refusal=refusal))

    def _file(self, model: FeatureModel) -> _Feature:
        key, path = FEATURE_PREFIX + model.name, Path(model.recipe.model or "")
        if not path.is_file():
            refusal = f"{key}: there is no file {path}. Set {key}.model to an ONNX file, or to facemesh."
            if model.recipe.given:
                raise UnfitFeatureError(refusal)
            return self._without_model(model, refusal)
        model = replace(model, onnx=(content := _read_onnx(key, path)))
        digest, stored = hashlib.sha256(content).hexdigest(), self._stored(model.name)
        is_known = stored and (stored.digest, *_settings(stored.model)) == (digest, *_settings(model))
        model = replace(model, traits=stored.traits) if stored and is_known else _examined(model)
        assert model.traits
        traits = replace(model.traits, answers=())  # the hash says more
        examined = None if self._stall_seconds else model.examined
        return _Feature(replace(model, traits=traits, examined=examined), traits, digest)

    def _code(self, model: FeatureModel) -> _Feature:
        key, recipe = FEATURE_PREFIX + model.name, model.recipe
        if not (given := recipe.given):
            return self._without_model(model, _not_given(key, recipe))
        assert recipe.call
        found, (module, _, name) = given.code, recipe.call.partition(":")
        if found is None and module == "__main__":  # no other process could import it
            with suppress(AttributeError):
                found = reduce(getattr, name.split("."), sys.modules[module])  # type: ignore[assignment]
        code = Code(key, recipe.call, recipe.args, (model.size,) * 2, _folders(given.folder), found)
        code = code if found is None else replace(code, source=source_of(found, module))
        if self._stall_seconds:
            code = replace(code, given=None if found is None else _pickled(code))
            seen, code_bytes = _examined_apart(replace(model, code=code), self._stall_seconds)
            model = replace(model, code=replace(code, source=seen.source), traits=seen, code_bytes=code_bytes)
        else:
            model = _examined(replace(model, code=code.made()))
        traits = model.traits
        assert traits
        if (
            (stored := self._stored(model.name))
            and (stored.traits.width, stored.traits.source) == (traits.width, traits.source)
            and probe.agree(traits.answers, stored.traits.answers, probe.SAME_WEIGHTS)
        ):
            return stored._replace(model=model)
        return _Feature(model, traits, digest_of(asdict(traits)))


def _settings(model: FeatureModel) -> list[Any]:
    return [model.size, model.recipe.batch, *model.recipe.decisive]


def _not_given(key: str, recipe: FeatureRecipe) -> str:
    settings = [f"{key}.call={recipe.call}", *[f"{key}.args={json.dumps(recipe.args)}"] * bool(recipe.args)]
    return (
        f"{key} has to be computed, but only the dataset names its code, and a dataset never makes code run. "
        f"If you trust it, add {' '.join(f'--set {shlex.quote(each)}' for each in settings)}, or the same "
        f"`settings` in Python. {key}=null leaves the feature out."
    )


def _read_onnx(key: str, path: Path) -> bytes:
    """Return a model as one message, with any weights that lie in files beside it."""
    too_large = UnfitFeatureError(f"{key}: {path} is past the limit of {_MOST_BYTES / 1e9:g} GB for a model.")
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise too_large
        content = path.read_bytes()
        if b"\n\x08location\x12" not in content:  # the key under which a tensor names its file
            return content
        import onnx
        from onnx.external_data_helper import ExternalDataInfo, uses_external_data

        model = onnx.load_from_string(content)
        apart = [ExternalDataInfo(each) for each in model.graph.initializer if uses_external_data(each)]
        if sum(each.length or 0 for each in apart) > _MOST_BYTES:
            raise too_large
        onnx.load_external_data_for_model(model, str(path.parent))  # it refuses a file outside that folder
        return bytes(model.SerializeToString(deterministic=True))
    except FeatureError:
        raise
    except Exception as error:  # ONNX's errors share no base class
        raise UnfitFeatureError(f"{key}: {path} cannot be read: {error}") from error


def _folders(first: str) -> tuple[str, ...]:
    """Return where a module is sought besides a node's own path, which its Python and PYTHONPATH give."""
    inherited = {os.path.abspath(each) for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each}
    added = [each for each in map(os.path.abspath, sys.path) if each not in inherited]
    return first, os.getcwd(), *(each for each in added if not each.startswith((sys.prefix, sys.base_prefix)))


def _pickled(code: Code) -> bytes:
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(code.given))
    except Exception as error:  # any object may refuse in its own way
        raise UnfitFeatureError(
            f"{code.key}: {code.call} cannot be sent to the actors ({error}). Put it in a module and name it "
            "as module:name, or use workers=0."
        ) from error


def _examined(model: FeatureModel) -> FeatureModel:
    from faceshard.workers.inference import device, runtime

    extractor = Extractor(model, runtime.CPU)
    beside_gpu = bool(model.code) and (sys.platform == "darwin" or device.gpu_is_present())
    return replace(model, traits=replace(extractor.traits, beside_gpu=beside_gpu), examined=extractor)


def _examined_apart(model: FeatureModel, stall_seconds: float) -> tuple[Traits, int]:
    """Return the traits of some code, and the memory that it takes."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model")).write_bytes(pickle.dumps((model, stall_seconds)))
        command = [sys.executable, "-c", _EXAMINE, str(path), *sys.path]
        # In a session of its own, it leaves Ctrl-C to the driver, which then ends it.
        status = subprocess.run(
            command, stdin=subprocess.DEVNULL, start_new_session=True, check=False
        ).returncode
        answer = pickle.loads(path.read_bytes())
    if isinstance(answer, FeatureError):
        raise answer
    if isinstance(answer[0], Traits):
        return answer
    raise FeatureError(
        f"features.{model.name}: {model.recipe.call} crashed, or stalled past --stall-timeout, when it was "
        f"tried on drawn faces. Its process ended with {'signal' if status < 0 else 'status'} {abs(status)}."
    )


def _examine_file(path: str) -> None:
    """Replace the pickle of a model with that of its traits, or of the reason why it cannot be used."""
    model, stall_seconds = pickle.loads(Path(path).read_bytes())
    answer: tuple[Traits | None, int] | FeatureError
    before = psutil.Process().memory_info().rss
    sys.argv[1:] = []
    faulthandler.enable()
    try:
        model = replace(model, code=model.code.made())  # it may download weights, which takes any time
        faulthandler.dump_traceback_later(
            min(_IMPORT_SECONDS + _PROBE_BATCHES * stall_seconds, 86_400), exit=True
        )
        examined = _examined(model)
        answer = examined.traits, max(psutil.Process().memory_info().rss - before, 0)
    except FeatureError as error:
        answer = error
    Path(path).write_bytes(pickle.dumps(answer))
    sys.stdout.flush()
    os._exit(0)  # a thread that the code has started must not keep the driver waiting
