"""`pysbx mcp`: one warm sandbox, served to a model by the Model Context Protocol."""
