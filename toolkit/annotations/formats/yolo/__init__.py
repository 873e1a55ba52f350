"""YOLO's text files, in Ultralytics' and Darknet's layouts."""
