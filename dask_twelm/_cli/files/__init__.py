"""CSV and Parquet files as frames."""
