"""What every part of a saver's interface stands on."""

import copy
from abc import ABC, abstractmethod
from typing import Self

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.base import SerializerProtocol

from ..keys import NO_TENANT, check_tenant
from ..scope import Scope, Shared
from ..storage.values import Codec


class SaverCore(BaseCheckpointSaver[str], ABC):
    def __init__(self, serde: SerializerProtocol | None) -> None:
        super().__init__(serde=serde)
        self._tenant = NO_TENANT
        self._codec = Codec(self.serde)

    @property
    @abstractmethod
    def _shared(self) -> Shared: ...

    @property
    def scope(self) -> Scope:
        """The way in for the command and the shadow. It is no part of the public interface."""
        if self._codec.given is not self.serde:  # `with_allowlist` replaces it on a copy.
            self._codec = Codec(self.serde)
        return Scope(self._shared, self._codec, self._tenant)

    def for_tenant(self, name: str) -> Self:
        """A saver on the same pool that sees only this tenant's threads.

        Equal thread ids in two tenants are two threads. It costs nothing to make one per request.
        """
        saver = copy.copy(self)
        saver._tenant = check_tenant(name, self._tenant)
        return saver
