"""The vector index: its settings, its SQL, and the texts and vectors that go into it."""

import math
from array import array
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NoReturn
from weakref import WeakKeyDictionary

import msgspec
from langgraph.store.base import PutOp, get_text_at_path
from msgspec import Meta, Struct

from ..errors import InputTypeError, InvalidInputError, SchemaError
from ..limits import check_text
from ..postgres import schema
from ..postgres.database import Database, Queryable, Transaction
from ..postgres.statements import text_of

MAX_TEXTS = 1_000

_Positive = Annotated[int, Meta(gt=0)]
# pgvector's operator, and its name in an operator class.
_DISTANCES = {"cosine": ("<=>", "cosine"), "l2": ("<->", "l2"), "inner_product": ("<#>", "ip")}
_MOST_INDEXED_DIMS = {"vector": 2_000, "halfvec": 4_000}
# The length of vectors that each database was last seen to take.
_checked: WeakKeyDictionary[Database, int] = WeakKeyDictionary()


class Approximation(Struct, frozen=True):
    kind: Literal["hnsw", "ivfflat", "flat"] = "hnsw"
    vector_type: Literal["vector", "halfvec"] = "vector"
    m: _Positive | None = None
    ef_construction: _Positive | None = None
    nlist: _Positive | None = None
    lists: _Positive | None = None


class Index(Struct, frozen=True):
    """The official store's `index` settings, but for `embed`."""

    dims: Annotated[int, Meta(gt=0, le=16_000)]
    fields: list[str] | str | None = None
    distance_type: Literal["cosine", "l2", "inner_product"] = "cosine"
    ann_index_config: Approximation = Approximation()

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Index:
        try:
            index = msgspec.convert(given, cls, strict=False)
        except msgspec.ValidationError as error:
            raise InvalidInputError(f"The store's index cannot be used: {error}.") from None
        most = _MOST_INDEXED_DIMS[index.ann_index_config.vector_type]
        if index.is_approximate and index.dims > most:
            raise InvalidInputError(
                f"pgvector cannot index {index.dims:,} dimensions. In ann_index_config, set "
                '"vector_type" to "halfvec" for up to 4,000, or "kind" to "flat" for no index.'
            )
        return index

    @property
    def is_approximate(self) -> bool:
        return self.ann_index_config.kind != "flat"

    def texts_of(self, op: PutOp) -> list[tuple[str, str]]:
        """Each text to embed, after the name of its field."""
        if op.value is None or op.index is False:
            return []
        paths = (self.fields or ["$"]) if op.index is None else op.index
        texts = []
        for path in dict.fromkeys([paths] if isinstance(paths, str) else paths):
            check_text("A field to index", path)
            try:
                found = get_text_at_path(op.value, path)
            except TypeError as error:
                raise InputTypeError(
                    f"The field {path!r} of memory {op.key!r} is not JSON, so it has no text to "
                    f"embed ({error}). Name the fields to embed with `index`."
                ) from error
            texts += [(f"{path}.{n}" if found[1:] else path, text) for n, text in enumerate(found)]
        if len(texts) > MAX_TEXTS:
            raise InvalidInputError(
                f"Memory {op.key!r} has {len(texts):,} texts to embed, over the limit of "
                f"{MAX_TEXTS:,}."
            )
        return texts

    def as_text(self, vector: Sequence[float]) -> str:
        """As JSON, which is also how pgvector writes it."""
        numbers = array("f", vector).tolist()  # The server refuses what is too small for a `real`.
        if len(numbers) != self.dims:
            raise InvalidInputError(
                f"`embed` gave {len(numbers):,} dimensions, and `dims` is {self.dims:,}."
            )
        if not math.isfinite(sum(numbers)):
            raise InvalidInputError("`embed` gave a vector that holds NaN or an infinity.")
        return msgspec.json.encode(numbers).decode()

    def score_of(self, distance: float | None) -> float | None:
        if distance is None:
            return None
        return 1 - distance if self.distance_type == "cosine" else -distance

    @property
    def exact_distance(self) -> str:
        """In SQL."""
        # A vector of zeros has no cosine. It scores 0, as it does in `InMemoryStore`.
        return f"coalesce(nullif(embedding::vector {self.operator} asked.query, 'NaN'), 1)"

    @property
    def operator(self) -> str:
        return _DISTANCES[self.distance_type][0]

    @property
    def sql_type(self) -> str:
        return f"{self.ann_index_config.vector_type}({self.dims})"

    @property
    def _operator_class(self) -> str:
        return f"{self.ann_index_config.vector_type}_{_DISTANCES[self.distance_type][1]}_ops"

    @property
    def _name(self) -> str:
        return f"memory_vectors_{self.ann_index_config.kind}_{self._operator_class}"

    def setup_sql(
        self, schema_name: str, has_dims: bool = False, has_index: bool = False
    ) -> list[str]:
        """The statements that a database still needs."""
        given = self.ann_index_config
        needed = []
        if not has_dims:
            needed.append(text_of("add_pgvector"))
            needed.append(text_of("fix_vector_length", schema_name, dims=self.dims))
        if self.is_approximate and not has_index:
            options = {"m": given.m, "ef_construction": given.ef_construction}
            if given.kind == "ivfflat":
                options = {"lists": given.nlist or given.lists}
            listed = ", ".join(f"{name} = {value}" for name, value in options.items() if value)
            method = f"{given.kind} ((embedding::{self.sql_type}) {self._operator_class})"
            method += f" WITH ({listed})" if listed else ""
            needed.append(text_of("index_vectors", schema_name, index=self._name, method=method))
        return needed

    async def set_up(self, database: Database) -> None:
        """Needs no DDL rights where there is nothing left to do."""

        async def create(transaction: Transaction) -> None:
            await transaction.execute(schema.MIGRATION_LOCK)
            await transaction.fetch("one_connection_per_node")
            has_dims, has_index = await self._look(transaction, database)
            if not has_dims:  # Vectors may have been imported.
                for [dims] in await transaction.fetch("other_vector_length", dims=self.dims):
                    self._refuse(database, dims)
            for sql in self.setup_sql(database.schema, has_dims, has_index):
                await transaction.execute(sql)

        await database.transact(create, is_unbounded=True)

    async def check_set_up(self, database: Database) -> None:
        if _checked.get(database) == self.dims:
            return
        if not (await self._look(database, database))[0]:
            raise SchemaError(
                "The store's index is not set up. Call `store.setup()`, or run the SQL that "
                f"`checkpoint-headers vector-sql --dims {self.dims}` prints."
            )
        _checked[database] = self.dims

    async def _look(self, source: Queryable, database: Database) -> tuple[bool, bool]:
        """Whether the length of vectors is fixed, and whether this index exists."""
        [[dims, has_index]] = await source.fetch(
            "vector_setup", schema=database.schema, index=self._name
        )
        if dims not in (None, self.dims):
            self._refuse(database, dims)
        return dims is not None, has_index

    def _refuse(self, database: Database, dims: int) -> NoReturn:
        raise SchemaError(
            f"The stored vectors have {dims:,} dimensions, and this index has {self.dims:,}. Use "
            "the earlier model. Or drop the vectors with the SQL below, call `store.setup()`, and "
            f"put each item again.\n{database.sql('reset_vectors')}"
        )
