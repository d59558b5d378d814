"""The messages of `tensorflow.proto`, in a pool of our own so that TensorFlow's may be loaded too."""

from importlib.resources import files
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_POOL = descriptor_pool.DescriptorPool()
_POOL.Add(descriptor_pb2.FileDescriptorSet.FromString((files(__package__) / "tensorflow.binpb").read_bytes()).file[0])

DATA_TYPES = [
    value.name.removeprefix("DT_")
    for value in _POOL.FindEnumTypeByName("profdb.tensorflow.DataType").values
    if not value.name.endswith("_REF")
]
"""By their numbers."""


def message(name: str) -> Any:
    """The class of a message."""
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"profdb.tensorflow.{name}"))
