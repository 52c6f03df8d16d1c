bd_unit_test(placement bd_layers)
