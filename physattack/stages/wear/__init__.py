"""Does ordinary damage, with no attacker, fool the model?"""
