"""Opens an ``.npz``, MATLAB or PyTorch file, told apart by its contents."""

from __future__ import annotations

import pickle
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO

import torch
from torch_geometric.data import Data, HeteroData, storage
from torch_geometric.data.data import DataEdgeAttr, DataTensorAttr

from .._files import FilePath, check_size, check_torch_file, opened_npz, reading, size_limit
from ._matlab import read_matlab

_PYG_CLASSES = (
    *(Data, HeteroData, DataEdgeAttr, DataTensorAttr),
    *(storage.BaseStorage, storage.GlobalStorage, storage.NodeStorage, storage.EdgeStorage),
)


@contextmanager
def opened(path: FilePath) -> Iterator[Any]:
    """The file's arrays by name, or the ``Data`` or ``HeteroData`` in it.

    A fault in the file, here or in the block, is a ``ValueError`` that names the file.
    """
    with open(path, "rb") as file, reading(str(path)):
        if file.read(6) == b"MATLAB":
            yield read_matlab(file, size_limit(path))
            return
        if not zipfile.is_zipfile(file):
            raise ValueError(
                "it is not an .npz archive, a MATLAB file or a file of torch.save, or it is cut "
                "short"
            )
        with zipfile.ZipFile(file) as archive:
            if any(name.endswith("/data.pkl") for name in archive.namelist()):
                check_torch_file(archive, size_limit(path))
                yield _read_torch(file, size_limit(path))
                return
    with opened_npz(path, str(path)) as arrays:
        yield arrays


def _read_torch(file: BinaryIO, limit: int) -> Any:
    serialization = torch.serialization
    # On leaving, safe_globals forgets its classes, also those that the user had allowed.
    classes: Any = [c for c in _PYG_CLASSES if c not in serialization.get_safe_globals()]
    with serialization.safe_globals(classes), torch.sparse.check_sparse_tensor_invariants():
        try:
            file.seek(0)
            saved = torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            file.seek(0)
            raise ValueError(
                "it holds objects other than tensors and PyG's Data, and those are never "
                f"unpickled: {serialization.get_unsafe_globals_in_checkpoint(file)}. Save it "
                "again with tensors only"
            ) from error
    if isinstance(saved, tuple) and len(saved) > 1 and saved[1] is None:
        # InMemoryDataset's file of one graph: the graph or its dict, no slices, and its class.
        saved = saved[2].from_dict(saved[0]) if len(saved) == 3 else saved[0]
    if not isinstance(saved, Data | HeteroData | Mapping):
        raise ValueError(
            f"expected one Data, HeteroData or dict of tensors, got a {type(saved).__name__}"
        )
    stores = [saved] if isinstance(saved, Mapping) else saved.stores
    tensors = [v for store in stores for v in store.values() if isinstance(v, torch.Tensor)]
    size = sum(tensor.nbytes for tensor in tensors if tensor.layout == torch.strided)
    check_size(size, limit, "its tensors")  # an expanded tensor is stored as one value
    return saved
