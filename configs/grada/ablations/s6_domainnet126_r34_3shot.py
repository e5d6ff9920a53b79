# Table 3, S6: S5 and class confusion, which is all of GraDA.
_base_ = '../domainnet126_r34_3shot.py'
