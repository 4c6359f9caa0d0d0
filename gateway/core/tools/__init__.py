"""The tools on offer: their schemas and the formats that models read them in."""
