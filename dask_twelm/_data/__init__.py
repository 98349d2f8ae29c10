"""From the user's containers and stores to blocks of rows."""
