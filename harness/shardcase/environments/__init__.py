"""From what a case asks for (`spec`), through a lock (`locks`), to an interpreter (`store`)."""
