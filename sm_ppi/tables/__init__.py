"""The one reader of users' columns, tables and arrays."""
