# Writes the full Gower distance matrix of a table as CSV, rounded to 6 decimals.
#
# Usage: Rscript gower_daisy.R DATA.csv OUTPUT.csv
suppressPackageStartupMessages({
  library(cluster)
  library(data.table)
})
arguments <- commandArgs(trailingOnly = TRUE)
data_path <- arguments[1]
output_path <- arguments[2]
setDTthreads(0)  # Use all cores.
cases <- fread(data_path, stringsAsFactors = TRUE, na.strings = "", data.table = FALSE)
distances <- as.matrix(round(daisy(cases, metric = "gower"), 6))
fwrite(as.data.table(distances, keep.rownames = "id"), output_path)
