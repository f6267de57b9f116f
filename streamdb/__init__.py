"""A self-hosted, DynamoDB-compatible database built around its change log."""
