"""Reading tables in the formats and dialects in which people save them."""
