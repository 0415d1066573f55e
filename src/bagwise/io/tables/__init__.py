"""The one table layer: file formats, the types of columns, and studies."""
