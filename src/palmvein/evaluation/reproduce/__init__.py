"""The experiments of the two papers, on the databases that they used."""
