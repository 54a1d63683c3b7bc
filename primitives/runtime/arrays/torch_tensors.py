"""PyTorch's tensors. The private calls are those of torch.compile's own launches, and save microseconds each."""

from typing import Any

from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.runtime.driver import DEFAULT_STREAM
from coopbench.primitives.runtime.library_pools import TorchPool, empty_library_caches
from coopbench.primitives.runtime.streams import Stream, StreamScope
from coopbench.primitives.runtime.views import VECTOR_BYTES, dense_strides

from .library import Allocator, Library, Loan, Reading

# Allocations are seldom this low. A tensor whose storage is missing or freed has its offset as its address.
_LOWEST_ADDRESS = 1 << 32


class TorchTensors(Library):
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self.pool = TorchPool(torch)
        self._has_one_gpu = torch.cuda.device_count() == 1
        self._complex_dtypes = {torch.complex32, torch.complex64, torch.complex128}
        # A build without CUDA has no such function, and no tensor that would need it.
        self._current_stream: Any = getattr(torch._C, "_cuda_getCurrentRawStream", None)
        # Autograd then refuses to use a tensor that it saved before the write.
        if torch.__version__ >= "2.5":
            self.note_writes = torch._C._increment_version
        else:
            self.note_writes = lambda tensors: [torch._C._increment_version(tensor) for tensor in tensors]

    def check_class(self, kind: Any) -> None:
        if kind.__torch_dispatch__ is not self._torch.Tensor.__torch_dispatch__:
            raise TypeError(
                f"a {kind.__name__} is a tensor subclass that stands for its data and may not hold it. "
                "Pass the plain tensor, from a method such as .wait() or .to_local()."
            )

    def read(self, array: Any) -> Reading:
        if not array.is_cuda:
            raise TypeError("the tensor is not on a GPU. Move it there with .cuda(), or pass .numpy().")
        if array.requires_grad and self._torch.is_grad_enabled():
            raise ValueError(
                "the tensor requires a gradient, and this call has none. Pass .detach(), or use torch.no_grad()."
            )
        dtype = array.dtype
        if array.is_neg() or (dtype in self._complex_dtypes and array.is_conj()):
            raise ValueError("the tensor is a lazy conjugate or negation. Pass .resolve_conj().resolve_neg().")
        try:
            address = array.data_ptr()
            strides = array.stride()
        except RuntimeError as error:
            raise TypeError(f"the tensor has no strided memory of its own ({error}). Pass a dense tensor.") from None
        if address < _LOWEST_ADDRESS and array.numel() and not (address and array.untyped_storage().nbytes()):
            raise ValueError("the tensor has no memory: its storage is freed, or was never made. Pass one with data.")
        device = 0 if self._has_one_gpu else array.get_device()
        layout = self, dtype, device, True, array.shape, strides, address % VECTOR_BYTES
        return address, layout, self._current_stream(device)

    def lend(self, array: Any) -> Loan:
        return _TensorLoan(array, self._torch.cuda, *self.read(array))

    def byte_strides(self, strides: Any, item: ItemType) -> tuple[Any, ...]:
        return tuple([stride * item.size for stride in strides])

    def allocator(self, item: ItemType, shape: tuple[int, ...], device: int) -> Allocator:
        torch = self._torch
        dtype = getattr(torch, item.name)
        strides = dense_strides(shape, 1)
        plain = torch.Tensor
        empty_strided = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None)
        current_device = torch._C._cuda_getDevice
        has_one_gpu = self._has_one_gpu

        def allocate(like: Any, stream: Stream | None) -> tuple[Any, int]:
            try:
                if empty_strided and type(like) is plain and (has_one_gpu or current_device() == device):
                    array = empty_strided(shape, strides, dtype)
                else:
                    array = like.new_empty(shape, dtype=dtype)
            except torch.cuda.OutOfMemoryError:
                empty_library_caches()
                array = like.new_empty(shape, dtype=dtype)
            return array, array.data_ptr()

        return allocate


class _TensorLoan(Loan):
    def __init__(self, tensor: Any, torch_cuda: Any, *reading: Any) -> None:
        super().__init__(tensor, *reading)
        self._torch_cuda = torch_cuda

    def protect(self, scope: StreamScope) -> None:
        """PyTorch uses the stream again when the tensor is freed, so only its own streams, which never die, will do."""
        stream = scope.stream.owner
        storage = self.value.untyped_storage()
        # A storage that cannot be resized is another library's, and PyTorch's allocator has no say in it.
        if self._is_pytorchs(stream) and storage.resizable():
            self.value.record_stream(stream)
        else:
            scope.keep(storage)

    def _is_pytorchs(self, stream: Any) -> bool:
        """A stream that it only wraps, such as the per-thread default stream, has its handle as its id."""
        if type(stream) is not self._torch_cuda.Stream:
            return False
        return bool(stream.cuda_stream == DEFAULT_STREAM or stream.stream_id != stream.cuda_stream)
