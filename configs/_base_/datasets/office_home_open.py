# The usual open protocol: the first 25 classes in alphabetical order are known, and the other 40 unknown.
_base_ = './office_home.py'
_first_25 = """
    Alarm_Clock Backpack Batteries Bed Bike Bottle Bucket Calculator Calendar Candles Chair Clipboards Computer
    Couch Curtains Desk_Lamp Drill Eraser Exit_Sign Fan File_Cabinet Flipflops Flowers Folder Fork
"""
task = dict(source_classes=_first_25.split(), open_set=True)
