"""`paceline retrain`: does retraining in one process decay, and how often should it restart?"""
