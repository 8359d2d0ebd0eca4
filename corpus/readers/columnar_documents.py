"""Read documents from the columnar formats: Parquet, Arrow, and the Parquet files of an earlier run."""

from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from corpus import schema
from corpus.attributes import ATTRIBUTES_COLUMN, ENCODED_ATTRIBUTES, encode_attributes, get_attributes
from corpus.io.filesystem import redact_url
from corpus.io.progress import ProgressReporter
from corpus.readers import arrow_reader, messages, record_text, text_field
from corpus.readers.document_batches import DocumentBatches, build_document_batches, split_batch
from corpus.readers.settings import InputSettings, TextColumn
from corpus.readers.splits import InputFile, InputSplit

_TEXT_TYPES = (
    pa.string(),
    pa.large_string(),
    pa.string_view(),
    pa.binary(),
    pa.large_binary(),
    pa.binary_view(),
    pa.null(),
)


class _TextColumns(NamedTuple):
    setting: TextColumn
    names: list[str]  # of the top-level columns that contain text
    string_keys: list[str] | None  # the path of the text, if it is a single field of a string type


def read_parquet_documents(
    split: InputSplit, source: str, settings: InputSettings, reporter: ProgressReporter
) -> DocumentBatches:
    """Yield the documents in the split's row groups. Those of an earlier run keep their origin and source."""
    file = split.file
    is_published = file.file_format == "published"
    columns = [*schema.DOCUMENTS.names, ATTRIBUTES_COLUMN] if is_published else None
    with arrow_reader.open_parquet(file.url, settings, was_reachable=True) as parquet_file:
        text_columns = _find_text_columns(parquet_file.schema_arrow, file, settings)
        group_count = parquet_file.num_row_groups
        group_indices = split.get_range(group_count)
        metadata = parquet_file.metadata
        first_record = sum(metadata.row_group(index).num_rows for index in range(group_indices.start))
        for group_index in group_indices:
            for batch in arrow_reader.iter_row_group_batches(parquet_file, group_index, columns):
                if is_published:
                    documents = schema.fill_optional_columns(batch, schema.DOCUMENTS.names)
                    documents = documents.select(schema.DOCUMENTS.names).cast(schema.DOCUMENTS)
                    if attributes := get_attributes(batch):
                        encoded = encode_attributes(attributes, len(batch))
                        documents = documents.append_column(ENCODED_ATTRIBUTES, encoded)
                    yield from split_batch(documents, None)
                else:
                    yield from _convert_batch(batch, text_columns, file, first_record, source)
                first_record += len(batch)
            reporter.report_position((file.size or 0) * (group_index + 1) // group_count)


def read_arrow_documents(file: InputFile, source: str, settings: InputSettings) -> DocumentBatches:
    with arrow_reader.open_arrow(file.url, settings, was_reachable=True) as (file_schema, batches):
        text_columns = _find_text_columns(file_schema, file, settings)
        first_record = 0
        for batch in batches:
            yield from _convert_batch(batch, text_columns, file, first_record, source)
            first_record += len(batch)


def iter_row_group_texts(
    file: InputFile, settings: InputSettings, select_groups: Callable[[int], Iterable[int]]
) -> Iterator[Generator[pa.Array]]:
    """Yield a generator of text arrays for each Parquet row group in `select_groups(row_group_count)`."""

    def iter_texts(group_index: int) -> Generator[pa.Array]:
        with arrow_reader.translate_arrow_errors(file.url, "Parquet"):
            for batch in arrow_reader.iter_row_group_batches(parquet_file, group_index, text_columns.names):
                yield _split_texts(batch, text_columns)[0].drop_null()

    with arrow_reader.open_parquet(file.url, settings) as parquet_file:
        text_columns = _find_text_columns(parquet_file.schema_arrow, file, settings)
        yield from map(iter_texts, select_groups(parquet_file.num_row_groups))


def validate_text_column(file: InputFile, settings: InputSettings) -> None:
    """Raise CrawlmillError unless the file has a column for its text."""
    if file.file_format == "arrow":
        with arrow_reader.open_arrow(file.url, settings) as (file_schema, _):
            _find_text_columns(file_schema, file, settings)
    else:
        with arrow_reader.open_parquet(file.url, settings) as parquet_file:
            _find_text_columns(parquet_file.schema_arrow, file, settings)


def iter_records(file: InputFile, settings: InputSettings) -> Iterator[dict[str, Any]]:
    if file.file_format == "arrow":
        with arrow_reader.open_arrow(file.url, settings) as (_, batches):
            for batch in batches:
                yield from batch.to_pylist()
    else:
        with arrow_reader.open_parquet(file.url, settings) as parquet_file:
            for group_index in range(parquet_file.num_row_groups):
                for batch in arrow_reader.iter_row_group_batches(parquet_file, group_index):
                    yield from batch.to_pylist()


def _find_text_columns(file_schema: pa.Schema, file: InputFile, settings: InputSettings) -> _TextColumns:
    """Raise CrawlmillError unless the schema has a text field. Of a list of fields, a file may lack some."""
    if file.file_format == "published":
        return _TextColumns("text", ["text"], ["text"])
    text_column = file.get_text_column(settings)
    types = text_field.to_nested_types(file_schema)
    names = record_text.list_field_names(text_column, types)
    key_paths = [keys for name in names if (keys := text_field.find_key_path(types, name))]
    column_names = list(dict.fromkeys(keys[0] for keys in key_paths))
    data_types = [text_field.get_value(types, keys) for keys in key_paths]
    if len(names) > 1 and key_paths and all(data_type is not None for data_type in data_types):
        return _TextColumns(text_column, column_names, None)
    if len(names) == 1 and key_paths and isinstance(data_type := data_types[0], pa.DataType):
        if isinstance(data_type, pa.DictionaryType):
            data_type = data_type.value_type
        if data_type in _TEXT_TYPES:
            return _TextColumns(text_column, column_names, key_paths[0])
        if _is_list_of_text(data_type):
            return _TextColumns(text_column, column_names, None)
    field_paths = text_field.list_field_paths(types)
    raise record_text.create_text_column_error(redact_url(file.url), names[0], field_paths)


def _is_list_of_text(data_type: pa.DataType) -> bool:
    """Return whether it is a list of strings, or of nested values such as messages."""
    item_type = getattr(data_type, "value_type", None)
    return item_type is not None and (item_type in _TEXT_TYPES or pa.types.is_nested(item_type))


def _get_plain_texts(batch: pa.RecordBatch, columns: _TextColumns) -> pa.Array | None:
    """Return the batch's texts without converting its rows, or None if a row may be a structured record."""
    if not columns.string_keys:
        return None
    column_name, *field_names = columns.string_keys
    column = pc.struct_field(batch[column_name], field_names) if field_names else batch[column_name]
    texts = column.cast(pa.large_string())
    texts.validate(full=True)  # pyarrow does not check that a Parquet file's strings are UTF-8
    if not record_text.may_contain_messages(columns.string_keys):
        return texts
    has_messages = pc.any(pc.match_substring_regex(texts, messages.SERIALIZED_MESSAGES_PATTERN)).as_py()
    return None if has_messages else texts


def _split_texts(batch: pa.RecordBatch, columns: _TextColumns) -> tuple[pa.Array, list[dict[str, Any]]]:
    """Return the batch's texts, and its rows without them."""
    texts = _get_plain_texts(batch, columns)
    if texts is not None and columns.string_keys == columns.names:
        return texts, batch.drop_columns(columns.names).to_pylist()
    records = batch.to_pylist()
    if texts is not None and columns.string_keys:
        for record in records:
            text_field.remove_field(record, columns.string_keys)
        return texts, records
    popped_texts = [record_text.pop_text(record, columns.setting) for record in records]
    return pa.array(popped_texts, pa.large_string()), records


def _convert_batch(
    batch: pa.RecordBatch, columns: _TextColumns, file: InputFile, first_record: int, source: str
) -> DocumentBatches:
    texts, records = _split_texts(batch, columns)
    return build_document_batches(texts, records, file.name, first_record, source)
