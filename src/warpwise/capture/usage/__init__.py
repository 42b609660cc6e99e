"""How hard the hardware worked, sampled from processes of their own."""
