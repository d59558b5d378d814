"""Protobuf messages from a compiled `.proto` file, in a pool of our own so that the vendor's may be loaded too."""

from importlib.resources import files
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


class Schema:
    def __init__(self, package: str, file_name: str) -> None:
        compiled = descriptor_pb2.FileDescriptorSet.FromString((files(package) / file_name).read_bytes()).file[0]
        self._pool, self._prefix = descriptor_pool.DescriptorPool(), f"{compiled.package}."
        self._pool.Add(compiled)

    def message(self, name: str) -> Any:
        """The class of a message."""
        return message_factory.GetMessageClass(self._pool.FindMessageTypeByName(self._prefix + name))

    def enum_names(self, name: str) -> list[str]:
        return [value.name for value in self._pool.FindEnumTypeByName(self._prefix + name).values]
