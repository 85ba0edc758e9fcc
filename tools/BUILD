exports_files(["merge_sources.py"])
