# Prices new houses, and checks the default model against plain kNN. Each step reruns only if its inputs change.
CASES ?= ../../sample_data/house_prices.csv
QUERIES ?= ../../sample_data/new_houses.csv

all: priced.csv scores.csv

houses.ibl: $(CASES)
	ibl fit $< --target price -o $@ -q

priced.csv: houses.ibl $(QUERIES)
	ibl predict $^ --interval 0.9 --precision 0 -o $@ -q

scores.csv: $(CASES)
	ibl crossval $< --target price --method auto,knn --holdout 0.3 -o $@ -q
