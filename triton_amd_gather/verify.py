def verify(*a):
    pass
