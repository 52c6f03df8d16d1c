bd_unit_test(base bd_base)
