# The usual partial protocol: the source has all 65 classes, and the target the first 25 in alphabetical order.
_base_ = './office_home.py'
_first_25 = """
    Alarm_Clock Backpack Batteries Bed Bike Bottle Bucket Calculator Calendar Candles Chair Clipboards Computer
    Couch Curtains Desk_Lamp Drill Eraser Exit_Sign Fan File_Cabinet Flipflops Flowers Folder Fork
"""
task = dict(target_classes=_first_25.split())
