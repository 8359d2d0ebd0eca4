"""Shingles, MinHash signatures with datasketch's `affine32` permutations, and LSH bands."""

import dataclasses
import functools
import itertools
from importlib import metadata
from typing import NamedTuple, Self, TypedDict

import numpy as np
import pyarrow as pa
import xxhash

from corpus import schema, words
from corpus.io.array_cache import load_cached_array
from corpus.jit import HASH_MULTIPLIER, get_string_buffers, jit_kernel, mix_hash
from corpus.system_prompts import separate_system_prompts
from dedup.settings import DedupSettings

SCHEME = "affine32"
SEED = 1  # datasketch's default. It is independent of the run's seed, so that any two runs are comparable.
MIN_RECALL = 0.94  # of pairs exactly at the threshold: 16 bands of 8 at 0.8, which miss 0.01% of pairs at 0.9

COPIED_COLUMNS = ("id", "origin", "source", "snapshot", "quality")
SHINGLE_INPUT_COLUMNS = ("text", "metadata")
SIGNATURE_INPUT_COLUMNS = (*COPIED_COLUMNS, *SHINGLE_INPUT_COLUMNS)
SIGNATURES = pa.schema(
    [
        *(schema.DOCUMENTS.field(name) for name in COPIED_COLUMNS),
        ("row", pa.int32()),  # the index in the corresponding file of documents
        ("digest", pa.binary(16)),  # XXH3-128 of the text's bytes
        ("signature", pa.binary()),  # one little-endian uint32 per permutation
    ]
)

_MAX_HASH = np.iinfo(np.uint32).max
_BLOCK_SIZE = 4096  # shingles; a block stays in the L1 cache while every permutation is applied to it
_UNROLL_COUNT = 4
_MURMUR_MULTIPLIER_1 = 0x85EBCA6B
_MURMUR_MULTIPLIER_2 = 0xC2B2AE35


class Shingles(NamedTuple):
    """The shingle hashes of a batch. Document d has hashes[offsets[d] : offsets[d + 1]], never empty."""

    hashes: np.ndarray  # uint64
    offsets: np.ndarray


class LshParameters(NamedTuple):
    band_count: int
    rows_per_band: int


class SignatureParameters(TypedDict):
    """The manifest's `signatures`. Two signatures are comparable only if all of these are equal."""

    version: int  # of the word and shingle hashes
    scheme: str
    seed: int
    permutations: int
    shingle_words: int


@dataclasses.dataclass(frozen=True)
class MinHasher:
    """Computes signatures. Create it on the driver and pass it to tasks.

    Importing datasketch takes about half a second, mostly for SciPy. So the permutations are cached on disk,
    and are pickled with the hasher.
    """

    permutation_count: int
    shingle_words: int

    @classmethod
    def from_settings(cls, settings: DedupSettings) -> Self:
        return cls(settings.permutations, settings.shingle_words)

    @functools.cached_property
    def permutations(self) -> np.ndarray:
        """Two rows of uint32: the multiplier and the increment of each affine permutation."""
        key = f"permutations-{metadata.version('datasketch')}-{SCHEME}-{SEED}-{self.permutation_count}"
        return load_cached_array(key, self._generate_permutations)

    def _generate_permutations(self) -> np.ndarray:
        from datasketch import MinHash

        return np.asarray(MinHash(self.permutation_count, SEED, scheme=SCHEME).permutations)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"permutations": self.permutations}

    def compute_signatures(self, document_shingles: Shingles) -> np.ndarray:
        """Return one uint32 row per document: datasketch's MinHash of the low 32 bits of its shingles."""
        multipliers, increments = self.permutations
        return _compute_minimums(document_shingles.hashes, document_shingles.offsets, multipliers, increments)

    def compute_signature_batch(self, row_indices: np.ndarray, documents: pa.RecordBatch) -> pa.RecordBatch:
        """Return the SIGNATURES batch of `documents`, which are at `row_indices` in their file."""
        signatures = self.compute_signatures(compute_document_shingles(documents, self.shingle_words))
        return schema.build_batch(
            SIGNATURES,
            len(row_indices),
            **{name: documents[name] for name in COPIED_COLUMNS if name in documents.schema.names},
            row=row_indices.astype(np.int32),
            digest=compute_digests(documents["text"]),
            signature=to_signature_column(signatures),
        )


def get_signature_parameters(settings: DedupSettings) -> SignatureParameters:
    return SignatureParameters(
        version=1,
        scheme=SCHEME,
        seed=SEED,
        permutations=settings.permutations,
        shingle_words=settings.shingle_words,
    )


def compute_document_shingles(documents: pa.RecordBatch, length: int) -> Shingles:
    """Return the shingles of a batch with SHINGLE_INPUT_COLUMNS.

    A system prompt has no shingles, and its hash is XORed into the record's others. Two records are then
    similar only if they have the same prompt, and a long prompt does not make them so.
    """
    texts, prompts = separate_system_prompts(documents)
    result = shingles(texts, length)
    for row, prompt in prompts.items():
        prompt_hash = np.uint64(xxhash.xxh3_64_intdigest(prompt.encode()))
        result.hashes[result.offsets[row] : result.offsets[row + 1]] ^= prompt_hash
    return result


def shingles(texts: pa.Array, length: int) -> Shingles:
    """Return the hash of every n-gram of `length` words in each text, repeats included.

    A text of fewer words is one shingle. A text without words is one shingle too, hashed by its bytes, so
    that "👍" and "!!!" differ.
    """
    word_hashes = words.hash_words(texts)
    word_counts = np.diff(word_hashes.offsets)
    shingle_counts = np.maximum(word_counts - length + 1, 1)
    offsets = np.concatenate([[0], np.cumsum(shingle_counts)])
    hashes = _compute_rolling_hashes(word_hashes.hashes, word_hashes.offsets, length, offsets)
    for row in np.flatnonzero(word_counts == 0):
        text = texts[row].as_py() or ""
        hashes[offsets[row]] = xxhash.xxh3_64_intdigest(text.strip().encode())
    return Shingles(hashes, offsets)


def to_signature_matrix(column: pa.Array) -> np.ndarray:
    """Return a non-empty `signature` column as a uint32 matrix with one row per document."""
    data, _ = get_string_buffers(column)
    return data.view("<u4").reshape(len(column), -1)


def choose_lsh_parameters(settings: DedupSettings) -> LshParameters:
    """Return the longest bands that reach MIN_RECALL. Longer bands give fewer false candidates."""
    for rows_per_band in range(settings.permutations, 0, -1):
        band_count = settings.permutations // rows_per_band
        recall = 1 - (1 - settings.threshold**rows_per_band) ** band_count
        if recall >= MIN_RECALL:
            break
    return LshParameters(band_count, rows_per_band)


@jit_kernel
def compute_band_hashes(signatures: np.ndarray, band_count: int, rows_per_band: int) -> np.ndarray:
    """Return a non-negative int64 bucket id per document and band. The hash includes the band's index."""
    buckets = np.empty((len(signatures), band_count), np.int64)
    for document in range(len(signatures)):
        for band in range(band_count):
            state = np.uint64(band + 1)
            for value in signatures[document, band * rows_per_band : (band + 1) * rows_per_band]:
                state = mix_hash(state * HASH_MULTIPLIER + np.uint64(value))
            buckets[document, band] = np.int64(state >> np.uint64(1))
    return buckets


def compute_digests(texts: pa.Array) -> list[bytes]:
    """Return the XXH3-128 of each text's bytes."""
    data, offsets = get_string_buffers(texts)
    view = data.data
    return [xxhash.xxh3_128_digest(view[start:stop]) for start, stop in itertools.pairwise(offsets.tolist())]


def to_signature_column(signatures: np.ndarray) -> pa.Array:
    """Return a binary array with one value per row of `signatures`, which shares their memory."""
    row_count, permutation_count = signatures.shape
    offsets = np.arange(row_count + 1, dtype=np.int32) * signatures.itemsize * permutation_count
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(signatures)]
    return pa.Array.from_buffers(pa.binary(), row_count, buffers)


@jit_kernel
def _compute_rolling_hashes(
    word_hashes: np.ndarray, word_offsets: np.ndarray, length: int, shingle_offsets: np.ndarray
) -> np.ndarray:
    """Return a polynomial rolling hash of each window of `length` words."""
    shingle_hashes = np.empty(shingle_offsets[-1], np.uint64)
    outgoing_factor = np.uint64(1)
    for _ in range(length):
        outgoing_factor *= HASH_MULTIPLIER
    for document in range(len(word_offsets) - 1):
        document_words = word_hashes[word_offsets[document] : word_offsets[document + 1]]
        output = shingle_hashes[shingle_offsets[document] : shingle_offsets[document + 1]]
        state = np.uint64(0)
        for word in document_words[:length]:
            state = state * HASH_MULTIPLIER + word
        output[0] = mix_hash(state)
        incoming_words = document_words[length:]
        for index in range(len(incoming_words)):
            state = state * HASH_MULTIPLIER + (
                incoming_words[index] - document_words[index] * outgoing_factor
            )
            output[index + 1] = mix_hash(state)
    return shingle_hashes


@jit_kernel
def _compute_minimums(
    hashes: np.ndarray, offsets: np.ndarray, multipliers: np.ndarray, increments: np.ndarray
) -> np.ndarray:
    """Return the minimum of each document's hashes under each permutation."""
    u32 = np.uint32
    signatures = np.full((len(offsets) - 1, len(multipliers)), _MAX_HASH, u32)
    mixed_block = np.empty(_BLOCK_SIZE + _UNROLL_COUNT, u32)
    for document in range(len(offsets) - 1):
        for start in range(offsets[document], offsets[document + 1], _BLOCK_SIZE):
            block = hashes[start : min(start + _BLOCK_SIZE, offsets[document + 1])]
            for index in range(len(block)):  # MurmurHash3's finalizer, which datasketch applies first
                value = u32(block[index])
                value = u32(u32(value ^ value >> u32(16)) * u32(_MURMUR_MULTIPLIER_1))
                value = u32(u32(value ^ value >> u32(13)) * u32(_MURMUR_MULTIPLIER_2))
                mixed_block[index] = value ^ value >> u32(16)
            signature = signatures[document]
            # Four values for each load and store of the signature. A repeated value changes no minimum.
            mixed_block[len(block) : len(block) + _UNROLL_COUNT] = mixed_block[0]
            for index in range(0, len(block), _UNROLL_COUNT):
                first, second, third, fourth = mixed_block[index : index + _UNROLL_COUNT]
                for permutation in range(len(multipliers)):
                    multiplier = multipliers[permutation]
                    increment = increments[permutation]
                    signature[permutation] = min(
                        signature[permutation],
                        min(u32(multiplier * first + increment), u32(multiplier * second + increment)),
                        min(u32(multiplier * third + increment), u32(multiplier * fourth + increment)),
                    )
    return signatures
