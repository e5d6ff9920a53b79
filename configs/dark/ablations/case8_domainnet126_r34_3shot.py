# Table 8, case 8: smoothed soft labels with SDWR; with Refining.
_base_ = '../domainnet126_r34_3shot.py'
