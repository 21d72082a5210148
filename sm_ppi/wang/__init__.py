"""The corrections of Wang, McCormick and Leek (2020), and the smoothers that they rest on."""
