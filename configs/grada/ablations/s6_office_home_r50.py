# Table 3, S6: S5 and class confusion, which is all of GraDA.
_base_ = '../office_home_r50.py'
