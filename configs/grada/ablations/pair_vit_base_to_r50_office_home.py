# Tables 14 and 15.
_base_ = '../office_home_r50.py'
