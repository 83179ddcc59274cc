"""Real values kept beside small meta tensors that derive only from real inputs and constants."""

import weakref

import torch
from torch import Tensor

# Enough for an attention mask or an image, and too little to matter to the time or the memory of a run.
_MOST_BYTES = 1 << 23
_META = torch.device("meta")


def is_small(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and tensor.untyped_storage().nbytes() <= _MOST_BYTES


def _view_like(storage: torch.UntypedStorage, like: Tensor) -> Tensor:
    empty = torch.empty(0, dtype=like.dtype, device=storage.device)
    return empty.set_(storage, like.storage_offset(), like.shape, like.stride())


class KnownValues:
    """Values are kept by storage, so that views and writes through views need no care."""

    def __init__(self) -> None:
        self._real = weakref.WeakKeyDictionary[torch.UntypedStorage, torch.UntypedStorage]()
        self._twins = weakref.WeakKeyDictionary[torch.UntypedStorage, torch.UntypedStorage]()
        self._borrowed = weakref.WeakSet[torch.UntypedStorage]()
        # Real memory that the model meant to overwrite with values that do not exist.
        self._stale = weakref.WeakSet[torch.UntypedStorage]()

    def twin(self, tensor: Tensor, *, known: bool = True) -> Tensor:
        """A meta tensor laid out like a real one, sharing memory wherever the real one does."""
        if tensor.is_meta or tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
            return tensor
        real = tensor.untyped_storage()
        storage = self._twins.get(real)
        if storage is None:
            # The usual case, a tensor that fills its storage, has a quicker way.
            whole = (
                torch.empty_like(tensor, device=_META)
                if tensor.is_contiguous() and tensor.nbytes == real.nbytes()
                else None
            )
            storage = torch.UntypedStorage(real.nbytes(), device=_META) if whole is None else whole.untyped_storage()
            self._twins[real] = storage
            if known and is_small(tensor):
                self._real[storage] = real
                self._borrowed.add(storage)
            if whole is not None:
                return whole
        return _view_like(storage, tensor)

    def is_real(self, tensor: Tensor) -> bool:
        return not tensor.is_meta and not (
            self._stale and tensor.layout == torch.strided and tensor.untyped_storage() in self._stale
        )

    def knows(self, tensor: Tensor) -> bool:
        if not tensor.is_meta:
            return self.is_real(tensor)
        return tensor.layout == torch.strided and tensor.untyped_storage() in self._real

    def value(self, tensor: Tensor) -> Tensor:
        return _view_like(self._real[tensor.untyped_storage()], tensor).cpu() if tensor.is_meta else tensor

    def own(self, tensor: Tensor) -> None:
        """Prepare to write a known value, without touching the user's memory."""
        storage = tensor.untyped_storage()
        if storage in self._borrowed and storage in self._real:
            self._borrowed.discard(storage)
            self._real[storage] = self._real[storage].cpu().clone()

    def learn(self, tensor: Tensor, value: Tensor) -> None:
        """Record the value of a meta tensor that fills its storage."""
        storage = tensor.untyped_storage()
        self._borrowed.discard(storage)
        self._real[storage] = torch.UntypedStorage(storage.nbytes())
        self.value(tensor).copy_(value)

    def forget(self, tensor: Tensor) -> None:
        if tensor.layout != torch.strided:
            return
        if not tensor.is_meta:
            self._stale.add(tensor.untyped_storage())
            tensor = self.twin(tensor)
        self._real.pop(tensor.untyped_storage(), None)
