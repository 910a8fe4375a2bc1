"""Tables, IDs, timestamps, features and encoders, and atomic writes."""
