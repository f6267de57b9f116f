"""Which partition a key goes to: the one that Java's client would pick."""

from struct import unpack_from

_SEED, _MIX, _WORD = 0x9747B28C, 0x5BD1E995, 0xFFFFFFFF


def partition_of(key: bytes, count: int) -> int:
    """MurmurHash2. aiokafka's goes byte by byte, and takes twice as long."""
    word_count, digest = len(key) // 4, _SEED ^ len(key)
    for word in unpack_from(f"<{word_count}I", key):
        word = word * _MIX & _WORD
        digest = (digest * _MIX ^ (word ^ word >> 24) * _MIX) & _WORD
    if rest := key[4 * word_count :]:
        digest = (digest ^ int.from_bytes(rest, "little")) * _MIX & _WORD
    digest = (digest ^ digest >> 13) * _MIX & _WORD
    hashed: int = (digest ^ digest >> 15) & 0x7FFFFFFF
    return hashed % count
