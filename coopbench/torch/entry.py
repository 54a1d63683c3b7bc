"""Where the operations' public functions send the calls that PyTorch has to see."""

from typing import Any

import torch

from . import calls


def call_through_torch(name: str, arguments: dict[str, Any]) -> Any:
    if torch.compiler.is_dynamo_compiling():
        # Importing this loads PyTorch's compiler, which takes seconds and which an eager call can do without.
        from . import dynamo

        return dynamo.add_to_graph(name, arguments)
    return calls.call(name, arguments)
