exports_files([
    "merge_sources.py",
    "public_api.py",
])
