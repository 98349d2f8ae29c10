"""Encoding raw tables: text, categories, timestamps and gaps become plain numbers."""
