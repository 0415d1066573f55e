"""From the bytes of a file, or a folder of files, to a `Sheet` of cells."""
