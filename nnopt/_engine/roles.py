"""The role of each tensor in a network, and the key of a partition that it goes to."""

import fnmatch
import re
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from nnopt._base.errors import InputError
from nnopt._base.words import plain_name

ROLES = ("embedding", "output", "matrix", "vector")
_EMBEDDING_WORDS = {"emb", "embed", "embedding", "embeddings", "pos", "wte", "wpe"}
_OUTPUT_LAYERS = {"head", "lm_head", "classifier", "output", "readout"}
_MOST_LISTED = 40


def _short(name: str) -> str:
    """Without what PyTorch's wrappers and Flax's `init` put before it."""
    return plain_name(name).removeprefix("params.")


def _is_named_embedding(name: str) -> bool:
    words = re.findall("[A-Z]?[a-z]+", name)
    return any(word.lower() in _EMBEDDING_WORDS for word in words)


def in_layer_order(shapes: Mapping[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
    """JAX sorts names, and so loses the order of the layers. This is the usual one.

    Nested blocks come before the model's own layers, and Dense_2 comes before Dense_10.
    """

    def place(name: str) -> tuple[int, str]:
        return -name.count("."), re.sub(r"\d+", lambda digits: digits[0].zfill(9), name)

    return {name: shapes[name] for name in sorted(shapes, key=place)}


def roles_of(
    shapes: Mapping[str, tuple[int, ...]], embeddings: Iterable[str] = ()
) -> dict[str, str]:
    """By name. `embeddings` lists any that are known to be such, whatever their names."""
    roles, known = {}, set(embeddings)
    is_flax = any(name.endswith(".kernel") for name in shapes)
    for name, shape in shapes.items():
        # In Flax's attention layers, a bias has an axis for the heads.
        if len(shape) < 2 or (is_flax and name.endswith((".bias", ".scale"))):
            roles[name] = "vector"
        elif name in known or _is_named_embedding(name):
            roles[name] = "embedding"
        else:
            roles[name] = "matrix"
    ordered = in_layer_order(shapes) if is_flax else shapes
    matrices = [name for name in ordered if roles[name] != "vector"]
    heads = [name for name in matrices if _short(name).rpartition(".")[0] in _OUTPUT_LAYERS]
    if matrices and len(shapes) > 1:  # a lone matrix is not a network's last layer
        hidden = [name for name in matrices if roles[name] == "matrix" or name in known]
        last = (heads or hidden or matrices)[-1]
        if roles[last] == "matrix":
            roles[last] = "output"
    return roles


def roles_in_module(module: Any) -> dict[str, str]:
    """The same for a PyTorch module. An output layer that is tied to an embedding counts as one."""
    nn = sys.modules["torch"].nn
    layers = [m for m in module.modules() if isinstance(m, nn.Embedding | nn.EmbeddingBag)]
    tables = {id(layer.weight) for layer in layers}
    named = dict(module.named_parameters(remove_duplicate=False))
    shapes = {name: tuple(p.shape) for name, p in named.items()}
    own = dict(module.named_parameters())
    embeddings = [name for name, p in named.items() if id(p) in tables]
    # An embedding may be defined last. Only under a second name is it the output layer too.
    for name in embeddings:
        if name in own:
            shapes = {name: shapes[name]} | shapes
    roles = roles_of(shapes, embeddings)
    return {name: roles[name] for name in own}


def _matches(key: str, name: str, role: str) -> bool:
    if key in ROLES:
        return key == role
    return any(fnmatch.fnmatchcase(spelling, key) for spelling in (name, _short(name)))


def _listed(roles: Mapping[str, str]) -> str:
    shown = [f"{name} ({role})" for name, role in roles.items()]
    more = len(shown) - _MOST_LISTED
    return ", ".join(shown[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def assigned(keys: Iterable[str], roles: Mapping[str, str], needs_all: bool) -> dict[str, str]:
    """For each tensor, the first key that matches it. If `needs_all`, each key must get one."""
    keys, found = list(keys), {}
    for name, role in roles.items():
        for key in keys:
            if _matches(key, name, role):
                found[name] = key
                break
    for key in keys if needs_all else ():
        if key != "*" and key not in found.values():
            is_hidden = any(_matches(key, *tensor) for tensor in roles.items())
            fault = (
                "matches only tensors that earlier keys take" if is_hidden else "matches nothing"
            )
            raise InputError(
                f"The Partition's key {key!r} {fault}. A key is a role ({', '.join(ROLES)}) or a "
                f"pattern such as '*.bias'. The tensors are: {_listed(roles)}."
            )
    if left := {name: role for name, role in roles.items() if name not in found}:
        raise InputError(
            f"No key of the Partition matches these tensors: {_listed(left)}. End it with the key "
            "'*', which takes all that are left."
        )
    return found
