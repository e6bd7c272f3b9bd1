collect_ignore = ["miniature"]
