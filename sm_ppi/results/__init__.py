"""What results share: inference on coefficients, summaries, margins and plans."""
