"""The data folder, RocksDB, and the formats of stored keys and records."""
