"""What all results share: inference on coefficients, tables and storage."""
